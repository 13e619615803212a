"""What the launcher installs in each process that it forks. Nothing here is ever undone."""
