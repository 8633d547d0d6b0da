"""`auditor.verify`: find the distribution that an update really targets.

`auditor.interception` passes every random draw to `caller`, and `scripting` supplies its value. `methods`
chooses between `exact` (which enumerates `paths`), the pointwise method (`continuous` for a scalar with one
noise draw, `steps` otherwise) and `statistical`. `frames` adapts data-frame samplers, and `causes` names
faults.
"""
