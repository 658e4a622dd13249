"""One trainer, and the stages that it trains. Nothing here accesses a file."""
