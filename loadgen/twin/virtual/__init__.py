"""Running a load on a twin in virtual time: the clock jumps from each event to the next, and no text is built."""
