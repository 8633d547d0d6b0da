"""`verify(column=...)`: runs a data-frame sampler, with one probe in each row of a call where
that is valid.
"""
