"""Ways to play a batch of episodes, behind one interface. Private."""
