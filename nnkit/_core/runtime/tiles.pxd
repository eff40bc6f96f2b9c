"""Cython's view of simd/tiles.h, which documents every entry."""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "simd/tiles.h" nogil:
    enum:
        VECTOR_PAD
        MAX_TILE_ROWS
        MAX_PANEL_WIDTH
        BLOCK_ROWS
        MAX_SURVIVORS
        SHORT_LIST
        SHORT_IDS
        PACKET
        CENTRE_RUN
        BUNDLE
        CUT_BLOCK
        PRIME_GROUPS
        SKETCH_BITS
        SKETCH_PLANES
        ROW_ALIGNMENT
        RUN_GROUPS
        MAX_SHORT_WIDTH
        LEAF_RUN
        NEAREST_ROWS
        NEAR_COLUMNS
        BODY_GROUP
        SAMPLE_GROUP
        N_SAMPLES
        SAMPLE_STRIDE
        TERM_LANES
        PANEL_SLOTS
        MIX_ALIGNMENT
        MAX_VISITORS
        MAX_PLANES
        SLICE_POINTS
        SLICE_GROUP
        MAX_SLICED_WORDS
        SLOPE_BITS
        N_SLOPES
        START_PLANES

    ctypedef enum NormKind:
        SUM_SQUARES
        SUM_ABSOLUTE
        MAX_ABSOLUTE
        MINKOWSKI
        PRODUCT
        MINUS_PRODUCT
        UNTILED

    ctypedef enum BitMetric:
        UNCOUNTED
        HAMMING
        JACCARD
        DICE
        SOKAL_SNEATH
        ROGERS_TANIMOTO
        RUSSELL_RAO
        YULE

    ctypedef enum Ratio:
        NO_RATIO
        CANBERRA
        BRAY_CURTIS
        JENSEN_SHANNON

    ctypedef enum Gaps:
        NO_GAPS
        NAN_SQUARES
        GOWER

    ctypedef struct GapScale:
        double factor, weight
        float factor32, weight32

    ctypedef struct Norm:
        NormKind kind
        Ratio ratio
        void* callback
        double p
        Gaps gaps
        const GapScale* scales
        BitMetric counted
        Py_ssize_t n_bits
        const double* periods

    ctypedef struct Matrix:
        void* data
        Py_ssize_t n, d, row_step, column_step
        bint single

    ctypedef enum ValueType:
        FLOAT64
        FLOAT32
        FLOAT16
        UINT8
        INT8

    ctypedef struct StoredRows:
        Matrix points
        const void* values
        const double* terms
        const double* factors
        Py_ssize_t width, row_bytes, n_terms
        ValueType type

    ctypedef struct SparseRows:
        const int64_t* offsets
        const int32_t* columns
        const void* values

    ctypedef struct Term:
        double[TERM_LANES] weights
        int64_t next, end

    ctypedef enum Summand:
        NO_SUMMAND
        SQUARED_GAP
        ABSOLUTE_GAP
        RELATIVE_GAP
        ANY_GAP
        NEGATED_PRODUCT

    ctypedef struct Sieve:
        double[TERM_LANES] sizes, slopes, limits

    ctypedef struct Frame:
        const double* centre
        double unit, floor

    ctypedef struct Codes:
        uint8_t* bytes
        float* scale
        float* square
        float* error
        int32_t* start
        Py_ssize_t n_groups, width
        int limit, bias
        int32_t* run_starts

    ctypedef struct Projection:
        const int16_t* words
        Py_ssize_t n_groups, width
        double step, skew, usual_tail

    ctypedef struct Survivor:
        double estimate
        int64_t point
        int row

    ctypedef struct WordCodes:
        Frame frame
        int32_t* pairs
        float* lengths
        float* lows
        float* highs
        Py_ssize_t n

    ctypedef struct WordScratch:
        float* values
        int32_t* words
        float* lowers

    ctypedef struct Sweep:
        Py_ssize_t next, stop
        int n_rows, n_survivors
        const uint64_t* allowed
        Survivor* survivors

    ctypedef struct Bundle:
        float[BUNDLE] uppers
        int32_t[BUNDLE] labels
        int32_t* codes
        Py_ssize_t n_groups

    ctypedef struct Contender:
        int32_t centre
        uint32_t lanes

    ctypedef struct Packet:
        double[PACKET] bounds, inner
        double* columns
        Py_ssize_t d
        NormKind kind
        double l2_share
        const double* periods

    ctypedef struct Vicinity:
        NormKind kind
        bint crosses, wraps
        Py_ssize_t d, step
        double[NEAR_COLUMNS] centre, periods, halves
        double unit, outer, inner

    ctypedef struct Sides:
        uint32_t right, far

    ctypedef struct BitQuery:
        const uint64_t* words
        const uint32_t* columns
        int64_t count, slope, least
        double limit

    ctypedef struct BitPanel:
        void* columns
        void* starts

    ctypedef struct Sketch:
        uint32_t[15] bits
        float length

    ctypedef struct PanelHead:
        float[PANEL_SLOTS] scale, square
        uint32_t[PANEL_SLOTS] row

    ctypedef struct Visitor:
        const uint8_t* tables
        float factor, bound

    ctypedef struct RowHead:
        float scale, square

    ctypedef struct Cut:
        uint32_t place
        int16_t rank, first_leaf, n_left_leaves

    ctypedef enum Contrast:
        LOG_COSH
        GAUSSIAN
        CUBE

    ctypedef struct Curve:
        float a, b

    ctypedef struct Body:
        float[3] place
        float mass

    ctypedef struct Finish:
        bint single, root
        double low, high

    ctypedef enum Pairing:
        PRODUCTS
        DIFFERENCES
        MAXIMA

    enum:
        SUM_RUN
        SUM_SLAB

    ctypedef struct Recipe:
        Pairing pairing
        bint single, root
        Py_ssize_t d
        Frame frame
        double factor, least, share, most

    ctypedef struct Centred:
        void* values
        void* sizes

    ctypedef struct Tiles:
        const char* name
        int tile_rows, panel_width, code_limit, code_bias, sums_runs

        double (*largest_magnitude)(const void*, Py_ssize_t, bint) noexcept nogil
        void (*row_keys)(NormKind, const Matrix*, Py_ssize_t, const Matrix*, const int64_t*,
                         Py_ssize_t, double*) noexcept nogil
        void (*matching_keys)(NormKind, const Matrix*, const Matrix*, double*) noexcept nogil

        void (*ratio_keys)(const Norm*, const Matrix*, Py_ssize_t, const Matrix*, const int64_t*,
                           Py_ssize_t, double*) noexcept nogil

        void (*gap_keys)(const Norm*, const Matrix*, Py_ssize_t, const Matrix*, const int64_t*,
                         Py_ssize_t, double*) noexcept nogil

        void (*decode_row)(const StoredRows*, Py_ssize_t, void*) noexcept nogil

        void (*pack_panels)(const Matrix*, Py_ssize_t, Py_ssize_t, bint, void*) noexcept nogil
        void (*direct_keys)(const Norm*, bint, const void*, const void*, Py_ssize_t, Py_ssize_t,
                            double*, Py_ssize_t) noexcept nogil
        void (*direct_sweep)(const Norm*, bint, const void*, const void*, Py_ssize_t, Py_ssize_t,
                             const double*, Sweep*) noexcept nogil
        bint (*store_distances)(const Finish*, const double*, Py_ssize_t, void*) noexcept nogil

        void (*centre_points)(const Recipe*, const Matrix*, const Centred*) noexcept nogil
        Py_ssize_t (*fill_rows)(const Recipe*, const Centred*, const Centred*, Py_ssize_t,
                                const Matrix*, int32_t*) noexcept nogil

        void (*quantise)(const Frame*, const Matrix*, Py_ssize_t, const Codes*, Py_ssize_t,
                         float*) noexcept nogil
        void (*screen_sweep)(const Codes*, Py_ssize_t, const float*, const Codes*, const float*,
                             Sweep*) noexcept nogil
        void (*screen_uppers)(const Codes*, Py_ssize_t, const Codes*, const Sweep*,
                              double*) noexcept nogil
        void (*product_sweep)(const Codes*, Py_ssize_t, const float*, const Codes*,
                              Sweep*) noexcept nogil
        void (*product_uppers)(const Codes*, Py_ssize_t, const Codes*, const Sweep*,
                               double*) noexcept nogil
        void (*screen_rows)(const Codes*, const Codes*, const int64_t*, Py_ssize_t,
                            double*) noexcept nogil
        void (*list_pairs)(const Codes*, Py_ssize_t, const float*, const Codes*, const float*,
                           Sweep*) noexcept nogil
        void (*refine_sweep)(const Codes*, Py_ssize_t, const float*, const Codes*, const float*,
                             Sweep*) noexcept nogil
        void (*shorten)(const Frame*, const Projection*, const Matrix*, float*, float*,
                        float*) noexcept nogil

        void (*project_codes)(const Codes*, Py_ssize_t, const Codes*, int32_t*) noexcept nogil
        Py_ssize_t (*sift_sketches)(const Sketch*, const Sketch*, const float*, const uint32_t*,
                                    Py_ssize_t, double, double*, int64_t*) noexcept nogil

        void (*count_bit_pairs)(const uint64_t*, const Matrix*, const int64_t*, Py_ssize_t,
                                int32_t*, int32_t*) noexcept nogil
        void (*sift_bit_rows)(const BitQuery*, const Matrix*, uint64_t*) noexcept nogil
        void (*slice_bits)(const Matrix*, BitPanel*) noexcept nogil
        void (*sift_slices)(const BitQuery*, const BitPanel*, uint64_t*) noexcept nogil
        void (*count_slices)(const BitQuery*, const BitPanel*, int32_t*, int32_t*) noexcept nogil

        void (*unequal_keys)(const Norm*, const Matrix*, Py_ssize_t, const Matrix*, const int64_t*,
                             Py_ssize_t, double*) noexcept nogil

        void (*mix_row)(float*, const float*, Py_ssize_t, float*) noexcept nogil
        float (*squared_gap)(const float*, const float*, Py_ssize_t) noexcept nogil
        void (*code_slot)(const float*, const float*, Py_ssize_t, int, float, PanelHead*,
                          int) noexcept nogil
        float (*make_tables)(const float*, Py_ssize_t, int, float, uint8_t*) noexcept nogil
        void (*scan_panels)(const Visitor*, int, Py_ssize_t, const void*, const int32_t*,
                            Py_ssize_t, float*, Py_ssize_t, uint16_t*) noexcept nogil
        void (*refine_rows)(const Codes*, const void*, Py_ssize_t, const int64_t*, Py_ssize_t,
                            double*) noexcept nogil
        float (*pack_gaps)(const float*, Py_ssize_t, uint32_t*) noexcept nogil
        Py_ssize_t (*list_gaps)(const uint32_t*, Py_ssize_t, float, float, int32_t*) noexcept nogil

        Py_ssize_t (*scan_leaf)(const Norm*, const double*, const Matrix*, Py_ssize_t, Py_ssize_t,
                                double, double*, int64_t*) noexcept nogil
        void (*column_range)(const void*, Py_ssize_t, bint, double*, double*) noexcept nogil
        Py_ssize_t (*mark_left)(const void*, Py_ssize_t, bint, double, Py_ssize_t,
                                uint8_t*) noexcept nogil
        void (*partition)(void*, Py_ssize_t, bint, const uint8_t*, void*) noexcept nogil

        uint32_t (*touch_box)(const Packet*, const double*, uint32_t) noexcept nogil
        uint32_t (*enclose_box)(const Packet*, const double*, uint32_t) noexcept nogil
        uint32_t (*touch_plane)(const Packet*, Py_ssize_t, double, uint32_t) noexcept nogil
        Sides (*take_sides)(const Packet*, Py_ssize_t, double, uint32_t) noexcept nogil

        Py_ssize_t (*gather_near)(const Vicinity*, const Matrix*, Py_ssize_t, Py_ssize_t, float*,
                                  int64_t*) noexcept nogil
        bint (*sift_near)(const Vicinity*, const float*, const float*, Py_ssize_t, uint64_t*,
                          uint64_t*) noexcept nogil
        Py_ssize_t (*list_marked)(const uint64_t*, Py_ssize_t, const int32_t*,
                                  int32_t*) noexcept nogil

        void (*apply_cuts)(const Cut*, Py_ssize_t, const int16_t*, int16_t*) noexcept nogil

        void (*gather_bundle)(const Codes*, const int64_t*, Bundle*) noexcept nogil
        void (*weigh_bundle)(Bundle*, const Codes*, const int32_t*, Py_ssize_t, float*,
                             const Codes*, const int64_t*) noexcept nogil
        bint (*has_slack)(const float*, const float*, float, Py_ssize_t) noexcept nogil
        Py_ssize_t (*spend_slack)(float*, const float*, float, Py_ssize_t, int32_t*) noexcept nogil
        Py_ssize_t (*renew_slack)(Bundle*, const int32_t*, Py_ssize_t, const float*, int, float*,
                                  Contender*) noexcept nogil
        int (*compare_centres)(const Frame*, const Codes*, Py_ssize_t, const float*, const float*,
                               float) noexcept nogil

        void (*rank_centres)(const Frame*, const Matrix*, const int64_t*, Py_ssize_t, const float*,
                             Py_ssize_t, float*, int64_t*, float*) noexcept nogil
        double (*sum_savings)(const Matrix*, Py_ssize_t, Py_ssize_t, const double*, const double*,
                              double*, bint) noexcept nogil
        void (*label_leaf)(const Matrix*, Py_ssize_t, Py_ssize_t, const double*, const int64_t*,
                           Py_ssize_t, int64_t*) noexcept nogil
        void (*add_row)(const void*, Py_ssize_t, bint, double, double*, double*) noexcept nogil
        void (*add_moves)(const Matrix*, const double*, const int64_t*, Py_ssize_t,
                          double*) noexcept nogil

        void (*nearest_keys)(NormKind, const Matrix*, const Matrix*, double, double*, int64_t*,
                             double*) noexcept nogil
        void (*code_centres)(const WordCodes*, const Matrix*, Py_ssize_t,
                             const WordScratch*) noexcept nogil
        void (*list_nearest)(const WordCodes*, const Matrix*, Py_ssize_t, const WordScratch*,
                             int64_t*, Py_ssize_t*) noexcept nogil

        void (*multiply)(const Matrix*, const Matrix*, const Matrix*, bint) noexcept nogil
        void (*divide)(const Matrix*, const Matrix*, const Matrix*, const Matrix*) noexcept nogil
        void (*multiply_symmetric)(const Matrix*, Py_ssize_t, Py_ssize_t, const double*,
                                   double*) noexcept nogil
        void (*multiply_sparse)(const SparseRows*, Py_ssize_t, Py_ssize_t, const Matrix*, double,
                                double, const Matrix*) noexcept nogil
        void (*spread_terms)(Summand, Term*, Py_ssize_t, const SparseRows*, Py_ssize_t, Py_ssize_t,
                             double*) noexcept nogil
        void (*gather_terms)(Summand, const Term*, const int32_t*, const SparseRows*, Py_ssize_t,
                             Py_ssize_t, double*) noexcept nogil
        Py_ssize_t (*sift_overlaps)(Summand, double*, const double*, Py_ssize_t, const Sieve*,
                                    int32_t*) noexcept nogil

        void (*centre_rows)(const Frame*, const Matrix*, const Matrix*) noexcept nogil
        void (*apply_contrast)(Contrast, double, const Matrix*, void*) noexcept nogil
        void (*descend)(const Matrix*, const Matrix*, const Matrix*, int, double) noexcept nogil
        double (*sum_logs)(const Matrix*, const Matrix*) noexcept nogil
        void (*divide_sparse)(const SparseRows*, Py_ssize_t, Py_ssize_t, const Matrix*,
                              const Matrix*, void*) noexcept nogil

        double (*attract)(const Curve*, const SparseRows*, Py_ssize_t, Py_ssize_t, const Matrix*,
                          bint, float*, float*) noexcept nogil
        void (*repel)(const Matrix*, Py_ssize_t, Py_ssize_t, const Body*, Py_ssize_t, bint,
                      float*) noexcept nogil
        void (*repel_sampled)(const Curve*, const float*, Py_ssize_t, const Matrix*, Py_ssize_t,
                              const float*, float*, float*) noexcept nogil

        double (*kth_smallest)(const double*, Py_ssize_t, Py_ssize_t, double*) noexcept nogil
        Py_ssize_t (*keep_within)(double*, int64_t*, Py_ssize_t, double) noexcept nogil
        void (*sort_short)(const double*, const int64_t*, Py_ssize_t, double*,
                           int64_t*) noexcept nogil
        void (*sort_ids)(const int32_t*, Py_ssize_t, int64_t*, Py_ssize_t) noexcept nogil
