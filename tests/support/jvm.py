"""Options for the JVMs that tests start."""

# Tiny jobs end before the optimizing compiler pays off, and it would take half of a small machine.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
