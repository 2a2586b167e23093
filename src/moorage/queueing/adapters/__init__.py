"""How each kind of job is read, compared with its Workload, suspended and resumed."""
