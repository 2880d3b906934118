"""Make and judge a policy away from the plant: identify, train, evaluate, inspect, refine."""
