"""The simulation methods, each of which compiles a tape to a program, and their planner."""
