"""Keeps the ledger and backups, and writes a plan to disk in one transaction."""
