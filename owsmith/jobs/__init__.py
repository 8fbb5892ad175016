"""Run a job file: crawl, build, audit, train, evaluate and promote, each only if its inputs have changed."""
