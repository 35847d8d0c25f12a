"""The database and the file store. Each dataset, job and named pipeline has an owner: the tenant that made it."""
