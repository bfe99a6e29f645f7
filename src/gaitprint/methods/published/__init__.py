"""The methods of Bashir 2009 and Castro 2016, and the baselines that they compare against, one per module."""
