# Shortens a GoogleTest log to its failures, whole, and its counts. Skipped tests are counted by their reason.
/^\[ RUN      \]/ { story = "" ; running = 1 }
running { story = story $0 "\n" }
reason_follows { ++skipped[$0]; reason_follows = 0 }
/: Skipped$/ { reason_follows = 1 }
running && /^\[  FAILED  \]/ { printf "%s", story; ++failed; running = 0 }
running && /^\[       OK \]/ { ++passed; running = 0 }
running && /^\[  SKIPPED \]/ { running = 0 }
END {
  if (running) printf "%sthe program stopped in this test\n", story
  printf "%d passed, %d failed\n", passed, failed
  for (reason in skipped) printf "%d skipped: %s\n", skipped[reason], reason
}
