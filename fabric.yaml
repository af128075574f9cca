# Keep this file. Without it, `fab` repeats a task for each -H host, and runs `down --dry`.
tasks:
  executor_class: kimi_cli.executor.ClusterExecutor
