"""What the command line does on the server's side: serving, tokens, backups and the demo."""
