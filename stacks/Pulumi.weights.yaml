# yaml-language-server: $schema=stack.schema.json
# The bucket that clusters share. It is protected, and no cluster's teardown touches it.
# Create it in the clusters' region, fill it with `fab stage`, and name it in `storage.stack`.
config:
  aws:region: us-west-2
  kimi-cluster:kind: weights
  kimi-cluster:provider: aws
