"""Running work on the user's scheduler: tasks, resources, BLAS threads and progress."""
