"""Storage, file formats, child processes and messages: what every other package stands on."""
