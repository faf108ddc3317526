"""The pose stage's constants. None is fitted: the verifier weighs the evidence that they give.

Lengths are in voxels, so that one set serves a tabletop and a street. Areas are in points a voxel apart.
"""

import math

# Proposing
CONSENSUS_TOLERANCE = 1.3  # by which two matches may disagree on a length
CONSENSUS_BEND = 0.35  # and on the cosine between their normals
CONSENSUS_GROUP = 32  # matches that one pose is fitted to
DECISIVE = 0.8  # once a pose has this share of the best matches, any other has few, and votes would add nothing
VOTE_FACING = 0.85  # cosine between a match's normals, under a rotation, for it to vote
VOTE_CELL = 2.5  # the bins of translation
VOTING_MATCHES, MATCH_VOTE = 1200, 0.7  # the best matches vote beside the similar places, with this weight
UPRIGHT_VOTE = 0.3  # cameras are mostly held the same way up, so votes for that count this much more
# A false pose that overlaps much gets more votes than a true one that overlaps little, but it lies in free space.
SCREENED, SCREEN_POINTS = 16, 48  # so many times the poses that are wanted are screened for that, on so many points
SLIGHT_VIOLATION = 20.0  # the area in free space that halves a pose's votes
REMATCHED_ROTATIONS = 3

# Choosing
SAME_POSE = 2.0  # RMS distance under which two poses are one
OTHER_POSE = 3.0  # and from which one competes with the other
HOPELESS = 12.0  # log odds behind the best, from where refinement does not catch up
# The network is surest in scenes like those that trained it, so this share of a score does without its keys.
WITHOUT_KEYS = 0.25
PROMISING = 0.03  # confidence from which a rejected pose is worth a rematch
WORTH_INSPECTING = 0.1  # and from which it is worth a search for aliases

# Refining
FACING = 0.7  # cosine between the normals of a point and its partner
GAP_NOISE = 0.25
# Log brightness. Colour sits off depth, so its errors do not average out, and it weighs less than its spread would say.
INTENSITY_SPREAD, INTENSITY_NOISE = 0.05, 0.06
DIRECTION_NOISE = 0.035  # radians
DIRECTION_WEIGHT = 40.0  # for each point
SQUARE_WEIGHT = 0.2  # things stand square to each other less reliably than parallel
LAST_SCALE = 1.3  # residuals fade from this many times their noise, so that a person walking through has no pull
DAMPING, DAMPING_LEVER = 3.0, 5.0  # keeps a free direction still; a turn is weighed against a shift at this distance
SETTLED, SETTLED_LEVER = 0.05, 20.0  # a step this small ends a refinement
DENSE_POINTS = 2400  # for all finalists together

# Verifying
INLIER_RADIUS = 2.0
SURFACE_TOLERANCE = 0.6
RANGE_TOLERANCE = 0.03  # of the range
ANGLE_TOLERANCE = 0.04  # radians
FAINT_INTENSITY = 0.05  # in log brightness, this is noise
USUAL_ODDS = 8.0  # the network's log odds count up to twice this, either way
SLIDE, FREE_AREA = 4.0, 1.0  # a direction is free if sliding this many tolerances violates no more than this
LOCKING_OVERLAP = 0.3  # from which that is tested
DOUBT = 10.0  # shares are pulled towards zero by this much area, so that a handful of points proves nothing

# The Manhattan frame
MODE_WIDTH, MODES_APART = math.radians(6), math.radians(15)
HALF_SUPPORT = 100  # a direction that this many points face has half the full weight

# Judging. Below these a pose is refused whatever its confidence.
LEAST_AREA = 12.0
LEAST_INFORMATION = 0.02  # per squared voxel, in the weakest direction
LEAST_OVERLAP_WITHOUT_IMAGE = 0.1  # by shape alone, a corner of one room fits a corner of another
LEAST_TRACKED_OVERLAP = 0.2  # tracking looks for no other pose
CONTRADICTED = 0.15  # share of the checked surface that lies in free space
EQUAL_MARGIN, CLOSE_MARGIN, LARGEST_MARGIN = 1.0, 3.0, 12.0  # log odds over the runners-up
