"""Checksummed files of arrays, and the policy file. Private."""
