/* The row machine: an interpreter for functions of each row of a batch, and Adam.
 *
 * A program runs on a block of up to 64 rows at a time. A slot holds one number for each of those rows, so that rows
 * lie along the vector lanes and activations stay in the cache. Lanes past the last row hold rubbish, which is never
 * stored or summed. Only TOTAL joins the blocks: each runs up to it, and then all go on with the sum over their rows.
 * assembly.py writes the programs, and library.py mirrors the enums and structs.
 *
 * build.py compiles this file once for each instruction set. It uses the vector extensions of GCC and Clang.
 */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

/* A tile of a matrix product keeps TALL x WIDE vectors in registers. LOW and HIGH interleave two vectors. */
#if defined(__AVX512F__)
enum { LANES = 16, WIDE = 4 };
#define LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8, WIDE = 2 };
#define LOW 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH 4, 12, 5, 13, 6, 14, 7, 15
#else
enum { LANES = 4, WIDE = 2 };
#define LOW 0, 4, 1, 5
#define HIGH 2, 6, 3, 7
#endif
enum { TALL = 6, TALLEST = 8, ROWS = 64, VECTORS = ROWS / LANES, WIDEST = VECTORS < 8 ? VECTORS : 8, MOST_THREADS = 64 };

enum { LOAD, SPLAT, LINEAR, OUTER, ACCUMULATE, STORE, SUM, COPY, EXP, TANH, SQRT, ADD, SUB, MUL, DIV, MINIMUM, MAXIMUM,
       EQ, LT, LE, WHERE, TANH_BACKWARD, THRESHOLD_BACKWARD, LOG, LOG1P, EXPM1, SIN, COS, ERF, FLOOR, POW,
       ELU, ELU_BACKWARD, TOTAL };
enum { PLAIN, RELU, RELU_BACKWARD }; /* how a LINEAR ends. The last has the ReLU's results in `b` */
enum { FLOAT32, INT64, INT32, BYTE };
enum { OK, INEXACT_INTEGER, NO_THREAD };

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t bits __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef struct { vec v[VECTORS]; } slot;

/* It writes `n` slots from `out`. `a`, `b` and `c` are places in the table, which lists the slots of each operand. */
typedef struct {
    int64_t op, out, n, k, a, b, c, buffer, offset, stride_k, stride_n, bias_buffer, bias_offset, ending;
} instruction;
typedef struct { char *data; int64_t stride, type; } buffer; /* `stride` is in bytes, from one repeat to the next */
typedef struct {
    float *parameters, *mean, *square, *count;
    float *shares, *decays; /* of the learning rate, and weight decay, for each parameter; or both null */
    float *target;          /* follows `target_size` parameters from `target_first` */
    float *reports;         /* for each repeat: the means of the diagnostics, and the gradient's norm */
    int64_t size, is_decoupled, target_first, target_size;
    double lr, epsilon, max_norm, tau;
} optimizer;
typedef struct {
    const instruction *program;
    const int32_t *table;
    const buffer *buffers;
    slot *slots; /* `slot_count` for each of a thread's `blocks`. With no TOTAL, one block's serve for all */
    float *totals; /* `slot_count` for each thread */
    float *sums; /* `sums_stride` for each thread. The first `sums_size` are the result: gradient, diagnostics, weight */
    const optimizer *adam; /* or null */
    int64_t length, rows, threads, blocks, slot_count, sums_size, sums_stride;
} call;

#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define SHUFFLE(x, y, order) __builtin_shufflevector(x, y, order)
#define UNROLL _Pragma("unroll")
#else
#define SHUFFLE(x, y, order) __builtin_shuffle(x, y, (bits){order})
#define UNROLL _Pragma("GCC unroll 16")
#endif

/* Vectors. As in torch, a NaN goes through every operation but a comparison. */

INLINE long least(long x, long y) { return x < y ? x : y; }
INLINE vec splat(float x) { return x - (vec){0}; }
#define CHOOSE(condition, x, y) ((vec)(((bits)(condition) & (bits)(x)) | (~(bits)(condition) & (bits)(y))))

INLINE float total(vec x) {
    UNROLL for (int width = LANES; width > 1; width /= 2) x = SHUFFLE(x, x, LOW) + SHUFFLE(x, x, HIGH);
    return x[0];
}

/* Lane i gets the total of x[i]. It overwrites x. */
INLINE vec totals(vec x[LANES]) {
    UNROLL for (int half = LANES / 2; half; half /= 2)
        UNROLL for (int i = 0; i < half; i++) x[i] = SHUFFLE(x[i], x[i + half], LOW) + SHUFFLE(x[i], x[i + half], HIGH);
    return x[0];
}

INLINE vec exponential(vec x) {
    x = CHOOSE(x > 89, splat(89), CHOOSE(x < -104, splat(-104), x));
    vec shifted = x * 1.44269504f + 12582912.f; /* adding 1.5 * 2^23 rounds to an integer */
    vec power = shifted - 12582912.f, r = x - power * 0.693359375f + power * 2.12194440e-4f;
    vec series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    /* 2^power as two factors, so that too large a result becomes infinity, and too small a one zero. */
    bits exponents = (bits)shifted - 0x4B400000u + 254, half = exponents >> 1;
    return series * (vec)(half << 23) * (vec)((exponents - half) << 23);
}

INLINE vec hyperbolic_tangent(vec x) {
    vec square = x * x, near_zero = x + x * square * (-1 / 3.f + square * (2 / 15.f - square * (17 / 315.f)));
    return CHOOSE(square < 1 / 32.f, near_zero, 1 - 2 / (exponential(x + x) + 1));
}

INLINE vec root(vec x) {
    for (int i = 0; i < LANES; i++) x[i] = sqrtf(x[i]);
    return x;
}

/* LANES x LANES numbers. */
#if defined(__AVX2__) && !defined(__AVX512F__)
/* Here a shuffle is quick only within each half of a vector, so the halves cross as they are loaded. */
INLINE void transpose(const float *from, long from_stride, float *to, long to_stride) {
    UNROLL for (int column = 0; column < LANES; column += 4) {
        vec x[4], y[4];
        UNROLL for (int i = 0; i < 4; i++)
            x[i] = _mm256_loadu2_m128(from + (i + 4) * from_stride + column, from + i * from_stride + column);
        UNROLL for (int pass = 0; pass < 2; pass++) {
            UNROLL for (int i = 0; i < 2; i++) {
                y[2 * i] = _mm256_unpacklo_ps(x[i], x[i + 2]);
                y[2 * i + 1] = _mm256_unpackhi_ps(x[i], x[i + 2]);
            }
            UNROLL for (int i = 0; i < 4; i++) x[i] = y[i];
        }
        UNROLL for (int i = 0; i < 4; i++) *(vec *)(to + (column + i) * to_stride) = x[i];
    }
}
#else
INLINE void transpose(const float *from, long from_stride, float *to, long to_stride) {
    vec x[LANES], y[LANES];
    UNROLL for (int i = 0; i < LANES; i++) x[i] = *(const vec *)(from + i * from_stride);
    UNROLL for (int width = LANES; width > 1; width /= 2) {
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            y[2 * i] = SHUFFLE(x[i], x[i + LANES / 2], LOW);
            y[2 * i + 1] = SHUFFLE(x[i], x[i + LANES / 2], HIGH);
        }
        UNROLL for (int i = 0; i < LANES; i++) x[i] = y[i];
    }
    UNROLL for (int i = 0; i < LANES; i++) *(vec *)(to + i * to_stride) = x[i];
}
#endif

/* Matrix products: c[i][j] = start + the sum over p of a[i * a_i + p * a_p] * b[p * b_p + j]. */

typedef struct {
    const float *a, *b, *bias; /* the start is c's own value if `adds`, and otherwise bias[i] or zero */
    float *c;
    long a_i, a_p, b_p, c_i, depth, adds, ending;
    const float *gate; /* for RELU_BACKWARD, and laid out like c */
} product;

INLINE vec ended(vec x, long ending, const float *gate, long place) {
    if (ending == RELU) return CHOOSE(x <= 0, splat(0), x);
    if (ending == RELU_BACKWARD) return CHOOSE(*(const vec *)(gate + place) <= 0, splat(0), x);
    return x;
}

INLINE void tile(const product *m, long first, int tall, long vector, int wide) {
    vec sums[TALLEST][WIDEST];
    const float *a = m->a + first * m->a_i, *b = m->b + vector * LANES;
    const long a_i = m->a_i, a_p = m->a_p, b_p = m->b_p, c_i = m->c_i, depth = m->depth;
    const long corner = first * c_i + vector * LANES;
    float *c = m->c + corner;
    UNROLL for (int i = 0; i < tall; i++)
        UNROLL for (int j = 0; j < wide; j++) {
            if (m->adds) sums[i][j] = ((vec *)(c + i * c_i))[j];
            else sums[i][j] = splat(m->bias ? m->bias[first + i] : 0);
        }
    for (long p = 0; p < depth; p++)
        UNROLL for (int i = 0; i < tall; i++)
            UNROLL for (int j = 0; j < wide; j++) sums[i][j] += a[i * a_i + p * a_p] * ((const vec *)(b + p * b_p))[j];
#define STORE_TILE(ending) \
    UNROLL for (int i = 0; i < tall; i++) \
        UNROLL for (int j = 0; j < wide; j++) \
            ((vec *)(c + i * c_i))[j] = ended(sums[i][j], ending, m->gate, corner + i * c_i + j * LANES)
    if (m->ending == RELU) STORE_TILE(RELU);
    else if (m->ending == RELU_BACKWARD) STORE_TILE(RELU_BACKWARD);
    else STORE_TILE(PLAIN);
}

INLINE void band(const product *m, long height, int tall, long vector, int wide) {
    long i = 0;
    const long awkward = tall == TALL ? 8 : 0; /* two tiles of 4 are faster than one of 6 and two of 1 */
    for (; i + tall <= height && height - i != awkward; i += tall) tile(m, i, tall, vector, wide);
    for (; i + 4 <= height; i += 4) tile(m, i, 4, vector, wide);
    for (; i < height; i++) tile(m, i, 1, vector, wide);
}

static void multiply(const product *given, long height, long vectors) {
    const product copy = *given, *m = &copy; /* no store can change a copy, so its fields stay in registers */
    long v = 0;
    if (height < 4) /* a flat tile must be wide, or each sum waits for the one before it */
        for (; v + WIDEST <= vectors; v += WIDEST)
            for (long i = 0; i < height; i++) tile(m, i, 1, v, WIDEST);
    for (; v + WIDE <= vectors; v += WIDE) band(m, height, TALL, v, WIDE);
    if (WIDE > 3 && vectors - v == 3) band(m, height, TALLEST, v, WIDE - 1);
    if (WIDE > 2 && vectors - v == 2) band(m, height, TALLEST, v, 2);
    if (vectors - v == 1) band(m, height, TALLEST, v, 1);
}

/* A layer: out[n] = bias[n] + the sum over k of x[k] * weights[k][n], and then the instruction's ending. */
typedef struct { const float *weights, *bias, *x, *gate; float *out; } layer;

/* For rows that would fill at most half of the lanes, the outputs lie along the lanes in their place. */
static void linear_of_few(const instruction *p, layer l, long rows) {
    float by_row[LANES * ROWS] __attribute__((aligned(64)));
    for (long n = 0; n < p->n; n += ROWS) {
        const long width = least(ROWS, p->n - n);
        for (long j = 0; j < width; j += LANES)
            for (long r = 0; r < LANES; r++) *(vec *)(by_row + r * ROWS + j) = l.bias ? *(const vec *)(l.bias + n + j) : splat(0);
        product m = {l.x, l.weights + n, NULL, by_row, 1, ROWS, p->stride_k, ROWS, p->k, 1, p->ending, NULL};
        multiply(&m, rows, width / LANES);
        for (long j = 0; j < width; j += LANES) transpose(by_row + j, ROWS, l.out + (n + j) * ROWS, ROWS);
    }
}

/* In pieces of x that fit the first cache. */
static void linear(const instruction *p, layer l, long rows) {
    if (2 * rows <= LANES && p->stride_n == 1 && p->n % LANES == 0 && !l.gate) {
        linear_of_few(p, l, rows);
        return;
    }
    for (long k = 0; k < p->k; k += 64) {
        product m = {l.weights + k * p->stride_k, l.x + k * ROWS, l.bias, l.out, p->stride_n, p->stride_k, ROWS, ROWS,
                     least(64, p->k - k), k > 0, k + 64 < p->k ? PLAIN : p->ending, l.gate};
        multiply(&m, p->n, (rows + LANES - 1) / LANES);
    }
}

INLINE vec term(const slot *x, const slot *y, long v) {
    if (y) return x->v[v] * y->v[v];
    return x->v[v];
}

/* The sum of x * y, or of x alone, over the first `rows` rows: a part of it in each lane. */
INLINE vec over_rows(const slot *x, const slot *y, long rows) {
    vec sum = {0}, lane;
    long v = 0;
    if (rows == ROWS) {
        UNROLL for (; v < VECTORS; v++) sum += term(x, y, v);
        return sum;
    }
    for (; v < rows / LANES; v++) sum += term(x, y, v);
    for (int i = 0; i < LANES; i++) lane[i] = (float)i;
    if (rows % LANES) sum += CHOOSE(lane < (float)(rows % LANES), term(x, y, v), splat(0));
    return sum;
}

/* `place` += the total of the vector `part`, for each j below `count`. */
#define ADD_TOTALS(count, place, part) \
    for (long from = 0; from < (count); from += LANES) { \
        const long to = least(from + LANES, count); \
        vec parts[LANES]; \
        UNROLL for (int i = 0; i < LANES; i++) { \
            const long j = from + i; \
            parts[i] = j < to ? (part) : splat(0); \
        } \
        const vec found = totals(parts); \
        for (long j = from; j < to; j++) place += found[j - from]; \
    }

static void accumulate(long n, const slot *slots, const int32_t *terms, float *sums, const int32_t *places, long rows) {
    ADD_TOTALS(n, sums[places[j]], over_rows(slots + terms[j], NULL, rows))
}

/* sums[k][n] += the sum over rows of x[k] * g[n]: the gradient of a layer's weights. */
static void outer(const instruction *p, const slot *x, const slot *g, float *sums, long rows) {
    float by_row[ROWS * ROWS] __attribute__((aligned(64)));
    const long whole = p->n / LANES * LANES;
    for (long n = 0; n < whole; n += ROWS) {
        long vectors = least(ROWS, whole - n) / LANES;
        for (long j = 0; j < vectors * LANES; j += LANES)
            for (long r = 0; r < rows; r += LANES) transpose((const float *)(g + n + j) + r, ROWS, by_row + r * ROWS + j, ROWS);
        product m = {(const float *)x, by_row, NULL, sums + n, ROWS, 1, ROWS, p->stride_k, rows, 1, PLAIN, NULL};
        multiply(&m, p->k, vectors);
    }
    for (long n = whole; n < p->n; n++) ADD_TOTALS(p->k, sums[j * p->stride_k + n], over_rows(x + j, g + n, rows))
}

/* Between buffers and slots. Integers and booleans are held as floats. */

INLINE float fetch(const char *data, long type, long i, int *status) {
    if (type == FLOAT32) return ((const float *)data)[i];
    int64_t x = type == INT64 ? ((const int64_t *)data)[i] : type == INT32 ? ((const int32_t *)data)[i] : (uint8_t)data[i];
    if (x > 1 << 24 || x < -(1 << 24)) *status = INEXACT_INTEGER;
    return (float)x;
}

static void load(const char *data, long type, long n, long first, long rows, slot *out, int *status) {
    for (long r = 0; r < rows; r += LANES) {
        long j = 0, here = least(LANES, rows - r);
        for (; type == FLOAT32 && here == LANES && j + LANES <= n; j += LANES)
            transpose((const float *)data + (first + r) * n + j, n, (float *)(out + j) + r, ROWS);
        for (; j < n; j++) {
            out[j].v[r / LANES] = splat(0);
            for (long i = r; i < r + here; i++) ((float *)(out + j))[i] = fetch(data, type, (first + i) * n + j, status);
        }
    }
}

INLINE void put(char *data, long type, long i, float x) {
    int32_t whole = fabsf(x) < 2e9f ? (int32_t)x : 0;
    if (type == FLOAT32) ((float *)data)[i] = x;
    else if (type == INT64) ((int64_t *)data)[i] = whole;
    else if (type == INT32) ((int32_t *)data)[i] = whole;
    else data[i] = (char)(whole & 1);
}

/* The instructions from `p` to before `end`, for the `rows` rows from `first`. */
INLINE void run_vectors(const call *work, const instruction *p, const instruction *end, long repeat, long first, long rows,
                        long vectors, slot *slots, float *sums, int *status) {
    const int32_t *table = work->table;
    for (; p < end; p++) {
        const int32_t *a = table + p->a, *b = table + p->b, *c = table + p->c;
        const buffer *held = work->buffers + p->buffer, *biases = work->buffers + p->bias_buffer;
        char *data = held->data + repeat * held->stride;
        slot *out = slots + p->out;
        const long n = p->n, k = p->k;
#define X x->v[v]
#define Y y->v[v]
#define Z z->v[v]
#define EACH(value) \
    for (long j = 0; j < n; j++) { \
        __attribute__((unused)) const slot *x = slots + a[j], *y = slots + b[j], *z = slots + c[j]; \
        for (long v = 0; v < vectors; v++) out[j].v[v] = (value); \
    } \
    break
#define NUMBER(operand) ((float *)(slots + operand[j]))[r]
#define ONE_BY_ONE(value) for (long j = 0; j < n; j++) for (long r = 0; r < rows; r++) ((float *)(out + j))[r] = (value); break
        switch (p->op) {
        case LOAD: load(data, held->type, n, first, rows, out, status); break;
        case SPLAT: EACH(splat(fetch(data, held->type, a[j], status)));
        case LINEAR: {
            const float *bias = (const float *)(biases->data + repeat * biases->stride);
            const float *gate = p->ending == RELU_BACKWARD ? (const float *)(slots + *b) : NULL;
            layer l = {(const float *)data + p->offset, p->bias_offset < 0 ? NULL : bias + p->bias_offset,
                       (const float *)(slots + *a), gate, (float *)out};
            linear(p, l, rows);
            break;
        }
        case OUTER: outer(p, slots + *a, slots + *b, sums + p->offset, rows); break;
        case ACCUMULATE: accumulate(n, slots, a, sums, b, rows); break;
        case STORE:
            for (long j = 0; j < n; j++)
                for (long r = 0; r < rows; r++) put(data, held->type, (first + r) * n + j, NUMBER(a));
            break;
        case SUM:
            for (long j = 0; j < n; j++)
                for (long v = 0; v < vectors; v++) {
                    vec sum = {0};
                    for (long i = 0; i < k; i++) sum += slots[a[j * k + i]].v[v];
                    out[j].v[v] = sum;
                }
            break;
        case COPY: EACH(X);
        case EXP: EACH(exponential(X));
        case TANH: EACH(hyperbolic_tangent(X));
        case SQRT: EACH(root(X));
        case ADD: EACH(X + Y);
        case SUB: EACH(X - Y);
        case MUL: EACH(X * Y);
        case DIV: EACH(X / Y);
        case MINIMUM: EACH(CHOOSE((X < Y) | (X != X), X, Y));
        case MAXIMUM: EACH(CHOOSE((X > Y) | (X != X), X, Y));
        case EQ: EACH(CHOOSE(X == Y, splat(1), splat(0)));
        case LT: EACH(CHOOSE(X < Y, splat(1), splat(0)));
        case LE: EACH(CHOOSE(X <= Y, splat(1), splat(0)));
        case WHERE: EACH(CHOOSE(X != 0, Y, Z));
        case TANH_BACKWARD: EACH(X * (1 - Y * Y));
        case THRESHOLD_BACKWARD: EACH(CHOOSE(Y <= Z, splat(0), X));
        case ELU: EACH(CHOOSE(X > 0, X, exponential(X) - 1));
        case ELU_BACKWARD: EACH(X * CHOOSE(Y > 0, splat(1), Y + 1)); /* from ELU's result */
        case LOG: ONE_BY_ONE(logf(NUMBER(a)));
        case LOG1P: ONE_BY_ONE(log1pf(NUMBER(a)));
        case EXPM1: ONE_BY_ONE(expm1f(NUMBER(a)));
        case SIN: ONE_BY_ONE(sinf(NUMBER(a)));
        case COS: ONE_BY_ONE(cosf(NUMBER(a)));
        case ERF: ONE_BY_ONE(erff(NUMBER(a)));
        case FLOOR: ONE_BY_ONE(floorf(NUMBER(a)));
        case POW: ONE_BY_ONE(powf(NUMBER(a), NUMBER(b)));
        }
    }
}

/* A full block and a single vector each get a copy of the code, with no loop over vectors. */
static void run_block(const call *work, const instruction *p, const instruction *end, long repeat, long first, long rows,
                      slot *slots, float *sums, int *status) {
    const long vectors = (rows + LANES - 1) / LANES;
    if (vectors == VECTORS) run_vectors(work, p, end, repeat, first, rows, VECTORS, slots, sums, status);
    else if (vectors == 1) run_vectors(work, p, end, repeat, first, rows, 1, slots, sums, status);
    else run_vectors(work, p, end, repeat, first, rows, vectors, slots, sums, status);
}

/* The optimiser, as Step and FlatAdam have it. Each function takes the parameters from `first` to before `end`. */

static float squared_norm(const float *gradient, long first, long end) {
    vec sums[4] = {{0}};
    float rest = 0;
    for (; first + 4 * LANES <= end; first += 4 * LANES)
        for (int i = 0; i < 4; i++) sums[i] += ((const vec *)(gradient + first))[i] * ((const vec *)(gradient + first))[i];
    for (; first < end; first++) rest += gradient[first] * gradient[first];
    return rest + total(sums[0] + sums[1] + sums[2] + sums[3]);
}

INLINE void move(const optimizer *o, const float *sums, float scale, double count, long first, long end, int has_rates) {
    const double spread = sqrt(1 - pow(0.999, count));
    const float lr = (float)o->lr, size = (float)(o->lr * spread / (1 - pow(0.9, count))), epsilon = (float)(o->epsilon * spread);
    const float decoupled = (float)o->is_decoupled, *restrict shares = o->shares, *restrict decays = o->decays;
    float *restrict x = o->parameters, *restrict mean = o->mean, *restrict square = o->square;
    for (long i = first; i < end; i++) {
        float gradient = sums[i] * scale, share = has_rates ? shares[i] : 1;
        if (has_rates) {
            gradient += (1 - decoupled) * decays[i] * x[i];
            x[i] *= 1 - decoupled * lr * share * decays[i];
        }
        mean[i] += (gradient - mean[i]) * 0.1f;
        square[i] += (gradient * gradient - square[i]) * 0.001f;
        x[i] -= mean[i] / (sqrtf(square[i]) + epsilon) * (size * share);
    }
}

static void follow(const optimizer *o, long first, long end) {
    const float tau = (float)o->tau, *restrict source = o->parameters + o->target_first;
    float *restrict target = o->target;
    end = least(end - o->target_first, o->target_size);
    for (long i = first > o->target_first ? first - o->target_first : 0; i < end; i++)
        target[i] = tau == 1 ? source[i] : target[i] + (source[i] - target[i]) * tau;
}

/* Threads. Each takes a fixed share of the rows, and then of the parameters, so that sums have a fixed order. */

typedef struct {
    const call *work;
    long first_repeat, repeats;
    double steps_before;
    float norms[MOST_THREADS];
    atomic_long arrivals;
    atomic_int status, is_open;
} team;
typedef struct { team *team; long index, meetings; pthread_t thread; } member;

static void meet(member *self) {
    long awaited = ++self->meetings * self->team->work->threads;
    atomic_fetch_add(&self->team->arrivals, 1);
    for (long spins = 0; atomic_load(&self->team->arrivals) < awaited; spins++)
        if (spins > 4000) sched_yield();
}

static long share_starts(long size, long index, long threads) { return least(size, ((size + 15) / 16 * index / threads) * 16); }

static void sum_and_move(member *self, long repeat) {
    const call *work = self->team->work;
    const optimizer *o = work->adam;
    float *sums = work->sums, norm = 0;
    long first = share_starts(work->sums_size, self->index, work->threads);
    long end = share_starts(work->sums_size, self->index + 1, work->threads);
    meet(self);
    for (long t = 1; t < work->threads; t++)
        for (long i = first; i < end; i++) sums[i] += sums[t * work->sums_stride + i];
    if (o) self->team->norms[self->index] = squared_norm(sums, first, end = least(end, o->size));
    meet(self);
    if (!o) return;
    for (long t = 0; t < work->threads; t++) norm += self->team->norms[t];
    const float weight = sums[work->sums_size - 1], share = 1 / (weight < 1e-12f ? 1e-12f : weight);
    const float length = sqrtf(norm) * share, clip = (float)o->max_norm / (length + 1e-6f);
    const float scale = o->max_norm == 0 || clip > 1 ? share : share * clip;
    const double count = self->team->steps_before + (double)repeat + 1;
    if (o->shares) move(o, sums, scale, count, first, end, 1);
    else move(o, sums, scale, count, first, end, 0);
    if (o->target) follow(o, first, end);
    if (self->index == 0) {
        float *report = o->reports + repeat * (work->sums_size - o->size);
        for (long i = o->size; i < work->sums_size; i++) *report++ = i + 1 < work->sums_size ? sums[i] * share : length;
        *o->count = (float)count;
    }
    meet(self);
}

static slot *slots_of(const member *self, long block) {
    const call *work = self->team->work;
    return work->slots + (self->index * work->blocks + block % work->blocks) * work->slot_count;
}

/* TOTAL, for a thread that has `rows` rows: every lane of a result gets its operand's sum over all threads' rows. */
static void share_totals(member *self, const instruction *p, long rows) {
    const call *work = self->team->work;
    const int32_t *a = work->table + p->a;
    float *own = work->totals + self->index * work->slot_count;
    memset(own, 0, (size_t)p->n * sizeof(float));
    for (long row = 0; row < rows; row += ROWS) {
        const slot *slots = slots_of(self, row / ROWS);
        ADD_TOTALS(p->n, own[j], over_rows(slots + a[j], NULL, least(ROWS, rows - row)))
    }
    meet(self);
    for (long row = 0; row < rows; row += ROWS) {
        slot *out = slots_of(self, row / ROWS) + p->out;
        for (long j = 0; j < p->n; j++) {
            float sum = 0;
            for (long t = 0; t < work->threads; t++) sum += work->totals[t * work->slot_count + j];
            for (long v = 0; v < VECTORS; v++) out[j].v[v] = splat(sum);
        }
    }
    meet(self);
}

static void run_program(member *self, long repeat, float *sums, int *status) {
    const call *work = self->team->work;
    const long first = share_starts(work->rows, self->index, work->threads);
    const long rows = share_starts(work->rows, self->index + 1, work->threads) - first;
    for (long from = 0, to = 0; from < work->length; from = ++to) {
        while (to < work->length && work->program[to].op != TOTAL) to++;
        for (long row = 0; row < rows; row += ROWS)
            run_block(work, work->program + from, work->program + to, repeat, first + row, least(ROWS, rows - row),
                      slots_of(self, row / ROWS), sums, status);
        if (to < work->length) share_totals(self, work->program + to, rows);
    }
}

static void *work_as(void *argument) {
    member *self = argument;
    team *all = self->team;
    const call *work = all->work;
    float *sums = work->sums + self->index * work->sums_stride;
    int status = OK;
    while (!atomic_load(&all->is_open)) sched_yield();
    for (long repeat = 0; repeat < all->repeats; repeat++) {
        if (work->length) memset(sums, 0, (size_t)work->sums_size * sizeof(float));
        run_program(self, all->first_repeat + repeat, sums, &status);
        if (work->sums_size) sum_and_move(self, repeat);
    }
    if (status) atomic_store(&all->status, status);
    return NULL;
}

/* Runs the program, and then the optimiser if there is one, for each of `repeats` places in the buffers from `first`.
 * With no program, the optimiser takes `sums` as they are. Threads last for one call, so a process may fork. */
int run(const call *work, long first, long repeats) {
    team all = {.work = work, .first_repeat = first, .repeats = repeats, .steps_before = work->adam ? *work->adam->count : 0};
    member members[MOST_THREADS];
    long started = 1;
    for (long i = 0; i < work->threads; i++) members[i] = (member){.team = &all, .index = i};
    while (started < work->threads && !pthread_create(&members[started].thread, NULL, work_as, members + started)) started++;
    if (started < work->threads) all.repeats = 0, all.status = NO_THREAD;
    atomic_store(&all.is_open, 1);
    work_as(members);
    while (--started) pthread_join(members[started].thread, NULL);
    return all.status;
}
