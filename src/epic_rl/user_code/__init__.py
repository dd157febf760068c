"""The user's own code: importing it, recording which files it reads, and hashing them. Private."""
