"""Starting, configuring and monitoring the service's processes."""
