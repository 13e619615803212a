"""Writes a callable in shardsim's ops, so that its rules can be proved, or says why that cannot be done."""
