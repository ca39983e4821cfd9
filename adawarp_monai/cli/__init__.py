"""The `adawarp` command: argument parsing only. Each command imports its work when it runs, so that help is quick."""
