"""Admission under the limits, and keeping the ledger true."""
