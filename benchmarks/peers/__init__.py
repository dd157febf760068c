"""epic-rl beside the PPO of Stable-Baselines3 and of SBX, which must be installed for this alone."""
