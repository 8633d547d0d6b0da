"""Builds and applies edits that fix a fault, in the user's own names. An ambiguous fix gives no edit."""
