"""The changes that are tried as remedies, by what they change."""
