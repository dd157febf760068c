"""Playing a batch of episodes, on any simulator. Private."""
