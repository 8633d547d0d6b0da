"""Runs replications through joblib and yields them in order, whatever the number of jobs."""

import math
import pickle
import warnings
from collections.abc import Generator

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from auditor.validation.errors import ImputerError, ValidationError
from auditor.validation.replication import Replication, Study
from auditor.validation.verdict import LOOK_INTERVAL


def run_replications(study: Study, limit: int, n_jobs: int | None) -> Generator[Replication]:
    """Yield up to `limit` replications. A batch is dispatched only when its first result is requested."""
    batch_size = LOOK_INTERVAL * math.ceil(effective_n_jobs(n_jobs) / LOOK_INTERVAL)
    # Results that arrive one by one update the progress display. Ray's backend returns lists only.
    return_as = "generator" if get_active_backend()[0].supports_return_generator else "list"
    imputation_count = None
    with Parallel(n_jobs=n_jobs, return_as=return_as) as parallel:
        for start in range(0, limit, batch_size):
            indices = range(start, min(start + batch_size, limit))
            results = None
            try:
                results = parallel(delayed(_try_replication)(study, index) for index in indices)
                for result in results:
                    if isinstance(result, ValidationError):
                        raise result
                    imputation_count = imputation_count or result.imputation_count
                    if result.imputation_count != imputation_count:
                        raise ImputerError(
                            f"the imputer returned {imputation_count} data sets in one replication and "
                            f"{result.imputation_count} in another; the number must be constant"
                        )
                    yield result
            except pickle.PicklingError as error:
                raise ValidationError(
                    "the imputer or analyze cannot be pickled for a worker process: use n_jobs=1"
                ) from error
            finally:
                if isinstance(results, Generator):
                    # joblib warns about the tasks that an early stop cancels.
                    with warnings.catch_warnings(action="ignore", category=UserWarning):
                        results.close()


def _try_replication(study: Study, index: int) -> Replication | ValidationError:
    """Return an error as a value, so that the first error in order is raised, not the first in time."""
    try:
        return study.run_replication(index)
    except ValidationError as error:
        error.args = (f"replication {index + 1}: {error}",)
        return error
