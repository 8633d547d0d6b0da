"""`trace`: runs the user's code once, then audits it by controlled re-execution in a worker process."""
