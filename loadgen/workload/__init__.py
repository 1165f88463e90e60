"""What to send: sessions, profiles, synthesis, filler text and tool catalogues."""
