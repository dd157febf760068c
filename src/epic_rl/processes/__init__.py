"""Starting and stopping the processes that run a user's code. Private."""
