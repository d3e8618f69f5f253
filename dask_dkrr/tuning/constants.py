"""Every threshold and budget of tuning, each with its reason."""

# The sample. Tuning holds it in memory, so its time does not grow with the rows.
SAMPLE_ROWS, SAMPLE_BYTES = 2**16, 2**25
EXACT_ROWS = 2000  # an exact fit of so many takes a tenth of a second
FEWEST_VISIBLE_ROWS = 400  # even if a method resolves fewer: less would not fix the widths
SHARES = 8  # of work, for threads; fixed, so that sums round alike on every machine
LOG_STEP = 1 / 64  # results are rounded, so that the last bits of the input cannot change them

# Standard units
RESOLUTION = 2.0**-30  # rows are rounded to it, so that a change of units changes no bit
CHASM = 100  # a gap that is this many times all narrower gaps together separates clusters
FEWEST_GAPS = 16  # that are narrower: a few distinct values are not clusters
ZOOM = 10  # a feature whose values spread this much wider than their bulk is tried at both scales
MOST_ZOOMS = 8  # each costs a search
NEGLIGIBLE_WEIGHT = 1e-6  # of a heavy row's: such a row has no say in the fit

# Several targets
MOST_SETS = 16  # each costs a search and a fit of its own
LEAST_SPLIT_GAIN = 0.01  # in the log likelihood of a row, which is about that share of the error

# Propose: the likelihood
LOG_WIDTHS = (-16.0, 7.0)  # in spreads: from below any spacing to where a feature has no effect
LOG_NOISE = (-23.0, 9.0)  # from rounding to a flat fit
WIDTH_PRIOR, NOISE_PRIOR = 1.5, 3.0  # spreads of the logs, to hold what the rows say nothing about
AMPLITUDE_PRIOR = 3.0  # likewise, for a term beside another
MOST_SHIFT = 7.0  # of a log, in one search: a thousandfold
FIRST_SMOOTHNESS = 1.5  # the middle one, from which the other kernels are a short search away
FIRST_NOISE = 0.05  # of the amplitude: between exact tables and field data
WHOLE_ROWS = 400  # up to here, the likelihood of all rows is as cheap as that of neighbourhoods
NEIGHBOURHOODS, NEIGHBOURHOOD_ROWS = 40, 100  # more barely change the widths
WIDE_NEIGHBOURHOODS, WIDE_ROWS = 12, 270  # noisy rows need more to show a pattern; same cost
DIFFUSE = 0.25  # effective parameters for each row, below which noise hides the local detail
PATCHES, PATCH_ROWS = 96, 800  # of all rows: each holds a cell, and a core to hold out
CLOSE_PAIRS = 500  # give the noise to a tenth
HIDDEN_DETAIL = 0.75  # closest pairs that differ by less of the noise show that it is not noise
MOST_DETAIL_COORDINATES = 6  # in more, even the closest pairs are far apart
ROUGH_WIDENING = 4  # near rows fix only the roughest kernel's slope; too narrow fails in gaps
EASY_SUMMARY = 2**22  # numbers: a summary of this size is solved in a second or two
SUMMARY_WIDENING, SUMMARY_WIDENINGS = 1.3, 3  # more would blur the pattern: better to refuse

# Propose: rare events
PEAK_HEIGHT = 7  # standard deviations: normal noise never gets there
FOLLOWED = 0.1  # of a peak's squared height: a fit that misses less has no need to look closer
FEWEST_PEAKS, MOST_PEAKS = 8, 256  # fewer cannot confirm each other, and more add nothing
PEAK_ANCHORS, MOST_ANCHORS = (
    24,
    160,
)  # a quarter of the patches; four to draw each neighbourhood from

# Propose: long tails
FEWEST_TAIL_ROWS, MOST_TAIL_ROWS = 200, 2**14  # to place the 1% quantiles
FEWEST_TAIL_VALUES = 20  # fewer are levels, not a scale
LOPSIDED = 5  # how much further one tail must reach than the other; exponential tails do
SPREADING = 12  # or both, over the range of the middle half; normal ones reach 3.4
KNEE = 0.3  # of the way from the short end to the median, so that the bulk is on a log scale
IGNORED = 300  # times the narrowest width: such a feature does not matter on any scale
WORTHWHILE_WARP = 0.02  # of the squared error, as a warp makes ``sigma_`` harder to read
DECISIVE_WARP = 0.1  # in the log likelihood of a row, which no difference in noise explains

# Propose: terms
FEWEST_STRUCTURE_ROWS = 50  # fewer cannot tell one kernel from a sum
NEAR_GROUPS, FAR_GROUPS, GROUP_ROWS = 16, 16, 110  # neighbourhoods, dense and ever thinner
MOST_GRAIN_COORDINATES = 6  # their settings grow with the square
LEAST_OBLIQUITY = 1.3  # a weaker grain changes the error by under a percent
MOST_SUM_COORDINATES = 12  # in more, neighbourhoods are as wide as the data, and show one scale
FINER, WIDER, WIDER_AMPLITUDE = 0.4, 4.0, 3.0  # one term's scale lies between those of two
CYCLES = ("1 day", "1 year")
FEWEST_CYCLES = 1.5  # with fewer, a cycle is just a wide term
FEWEST_PHASES = 4  # as of seasons, or of readings every six hours
CYCLE_MEMORY = 10  # in periods: how long a cycle is first taken to keep its shape
UNSEEN_WIDTH = 1e5  # in spreads: beyond it, a term is not on that feature

# Propose: trends
TREND_ROWS, FEWEST_TREND_ROWS = 400, 12  # one likelihood of all of them is cheap; fewer mislead
MOST_TREND_FEATURES = 6  # each that is taken adds a target to the fit
EDGE_SHARE = 0.12  # of the rows at each end of a feature, which test how a trend carries on
EDGE_TOLERANCE = 0.05  # of the squared error there, as a wide kernel carries on much like a line
LEAST_CERTAINTY = 9  # a slope's square in standard errors, beside the kernel that is finally taken
PLAIN_CERTAINTY = 64  # likewise: beyond any that a random walk feigns

# Windows
WINDOW_ROWS, WINDOWS = 2**17, 6  # a trial takes a second, and a window is several clouds wide
WINDOW_CORE = 0.75  # of the radius: farther out, a row lacks neighbours that it will have
LAYER_RUNS, RUN_LAYERS = 6, 8  # neighbouring layers help each other; runs spread over the seasons
FEWEST_REPEATS, FEWEST_LAYER_ROWS = 3, 16  # rows at a site and in a layer, for a map to differ
MOST_SPARSITY = 10  # sites times layers, for each row: filling more would cost too much
MOST_LAYERED_COORDINATES = 8  # a place, a depth and a date with cycles
GAP_SHARES = (0.005, 0.6)  # of the rows: fewer show nothing, and more would leave no rows to fit
MASKED_LAYERS = 3  # one in so many gets another's gaps, so that its neighbours keep their own
MOST_SWEEPS = 2  # each costs a fit, and gains less than the last
MOST_GAP_ROWS = 6000  # errors within a gap are alike, so they need more rows than random ones

# Validate
RANDOM_SHARE, MOST_RANDOM_ROWS = 0.15, 3000  # give the error to 2%, and leave the density alike
DIFFUSE_SHARE = 2.5  # times as many, as a smooth fit hardly misses the rows
REGIONS, HELD_REGIONS = 150, 10  # gaps of under a tenth of the extent, as clouds and tracks leave
FEWEST_REGION_ROWS, MOST_REGION_ROWS = 8, 1500  # less is no gap; more adds little, being alike
RECURRENT = 4  # times the usual copies of a row: new rows will fall on that point too
HOLE_PROBES, HOLE_PARTNERS = 1000, 30  # midpoints, of rows near enough to stay on a sphere
CHANCE = 0.5  # standard errors that a gain must exceed: the likelier candidate wins a tie
BLOCK_DOUBT = 6  # times as many for rows in a few blocks, whose errors are far from independent
PROBES = 1500  # held-out rows, each of which costs a local fit
NEIGHBOURS, DIFFUSE_NEIGHBOURS = 48, 96  # screen off the rest; with noise it takes more
LEAVE_ONE_OUT_ROWS = 1000  # rank the kernels in a few hundredths of a second each
MOST_PARTITION_ROWS, AVERAGED_ROWS = 2000, 4000  # of trial partitions: each, and together
MOST_STAND_INS = 2**16  # for unlabelled rows in a trial: as many as the sample has
FEWEST_CALIBRATION_ROWS = 20  # fewer have no 95% quantile

# Choose
GAP_WEIGHT = 0.5  # of held-out regions beside random rows, which are the surer measure
MINOR_WEIGHT = 0.2  # of random rows if the data has holes, and else of blocks: a guard, not a goal
WORTHWHILE_STRUCTURE = 0.02  # of the squared error, as a richer model is slower and less plain
LARGE_BENCH = 20_000  # rows: as many are held out as ever will be, and a fit's time is felt
WORTHWHILE_SUM = 0.04  # of the squared error from there on, as a sum is twice as slow or more
WORTHWHILE_SLOWDOWN = 0.2  # likewise, if the richer model would forgo a one-pass method
DECISIVE_MAP = 0.4  # of the squared error: more than sums gain without one
QUICK_ERROR = 0.015  # by which fits to neighbours may understate the gain of a real one
WORTHWHILE_STEP = 0.003  # of the squared error; less is not worth another round
NOISE_STEP = 4.0  # the error is flat within such a factor of its least
NOISE_JUMPS = (1e-4, 3e-3)  # far below the noise, small steps change nothing
DETAIL_GAIN = 0.01  # what fits to neighbours must gain over the likeliest estimate to count
FEWEST_POOLED_ROWS = 20_000  # with fewer, local fits are large enough to average the noise away
UNEXPLAINED = 0.03  # of the noise: landmarks that miss less of the kernel suffice
POOLED_WIDENING = 1.5  # landmarks that are too sparse for the likeliest width do better so
FEWEST_TELLING_ROWS = 10  # held out, to conclude that there is no pattern
TABLE_NOISE = 1e-6  # for points that each have a value of their own: as good as exact
SWEPT_SUMMARY = 2**21  # numbers: beyond this, further solves cost more than they can gain
SWEPT_WIDENING, SWEPT_LAM_STEP = 1.25, 10.0  # more rows favour wider kernels, and blur lam
SWEPT_HELD_ROWS = 10_000  # tell apart errors that differ by a tenth of a percent
