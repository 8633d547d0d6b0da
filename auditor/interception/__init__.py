"""Passes every random draw to a handler, whichever library makes it.

A handler may supply the result itself, or only observe the call:

    def log_call(call: Call) -> object:
        result = call.perform()
        print(call.library, call.method, call.args, result)
        return result

    with intercept(log_call, roots=[update]):
        update()
"""

from auditor.interception.patches import intercept
from auditor.interception.proxies import Call, DualApiGenerator, Handler, use_handler, wrap_generator

__all__ = ["Call", "DualApiGenerator", "Handler", "intercept", "use_handler", "wrap_generator"]
