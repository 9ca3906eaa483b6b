"""What stands between a build and its compilers. It runs for every compile, so it imports little."""
