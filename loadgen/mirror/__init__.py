"""The shadowing proxy. One process forwards; another does all the rest, so that it cannot hold a client up."""
