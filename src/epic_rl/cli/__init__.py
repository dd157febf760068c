"""The epic command: parse, call the library, print. Private."""
