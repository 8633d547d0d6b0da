"""The installed version of the package."""

lazy from importlib.metadata import version


def get_version() -> str:
    return version("imputation-auditor")
