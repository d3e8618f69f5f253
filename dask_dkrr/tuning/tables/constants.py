"""Every threshold and budget of tuning for tables, each with its reason."""

# Which problems
MOST_FIELD_FEATURES = 4  # a place, a depth and a time: so few are a field, unless one is a category
FEWEST_ROWS = 100  # fewer cannot tell four terms apart
MOST_PLAIN_COORDINATES = 48  # with more, a radial kernel is slow to tune, and hardly ever wins
MOST_POOLED_ROWS = 2**17  # with more, local fits can follow detail that landmarks miss

# The likelihood
STEPS, BATCH_ROWS = 120, 512  # a step takes milliseconds; twice as many gain a few tenths of 1%
POOL_ROWS = 2**14  # from which batches are drawn: each row is then seen a few times
RATE = 0.2  # of a log in one step, so that a weight can move a millionfold before steps shrink
MEMORY, SQUARES_MEMORY = 0.8, 0.95  # Adam's; short, as there are few steps
SPREAD = 0.8  # of the prior on a feature's log weight, about that which all features share
FIRST_NOISE = 0.1  # of the target's variance
LOG_LIMITS = (-18.0, 9.0)  # beyond them, a batch's matrix cannot be factored

# The fit
EXACT_ROWS = 8000  # take a few seconds: less than the most landmarks would
FEW_ROWS = 3000  # an exact fit to these costs no more than the fewest landmarks
LANDMARKS = (1000, 2000, 4000)  # each costs four times the last
MOST_ENTRIES = 2**31  # rows times landmarks, unless those are the fewest: a pass takes seconds
HOPELESS = 1.7  # times the plain model's squared error: more landmarks never make that up
HOPELESS_ON_MANY = 1.1  # the same, where the plain model has rows that a trial must forgo
UNEXPLAINED = 0.3  # of the noise: what landmarks may miss of the kernel
TRIAL_ROWS = 2**14  # beyond them, a smooth fit hardly improves
