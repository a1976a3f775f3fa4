"""Ridge regression at many penalties, with its leave-one-out error."""
