"""The changes to a job with which causes are proven and fixes are tried."""
