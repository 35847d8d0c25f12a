"""A package, so that the soak imports these tests and not a folder of that name that some library installs."""
