// The tracker's search for landmarks, apart from the optical flow and the alignment. See tracking/search.py.
#include "lens.h"
#include "motion.h"
#include "scratch.h"
#include "tables.h"

#define BEYOND_ANY_LENS 9.0

static void move_ray(const double *motion, const double *ray, double inverse_depth, double *out) {
  double point[3];
  move_point(motion, ray, inverse_depth, point);
  for (int k = 0; k < 2; k++) {
    double value = point[k] / (point[2] > 1e-9 ? point[2] : 1e-9);
    out[k] = value < BEYOND_ANY_LENS ? value > -BEYOND_ANY_LENS ? value : -BEYOND_ANY_LENS : BEYOND_ANY_LENS;
  }
}

// Far outside the image for what is behind the camera.
static void pixel_of(const double *lens, const double *motion, const double *ray, double inverse_depth, double *pixel) {
  double moved[2];
  move_ray(motion, ray, inverse_depth, moved), project((const Lens *)lens, moved, pixel);
}

// mask: [h, w] or null.
static int sees(const uint8_t *mask, long h, long w, const double *pixel, double margin) {
  double x = pixel[0], y = pixel[1];
  return x >= margin && y >= margin && x <= w - 1 - margin && y <= h - 1 - margin && (!mask || mask[lrint(y) * w + lrint(x)]);
}

// motions: [hosts, 4, 4], camera_from_host.
static void from_hosts(const double *pose, const double *poses, long hosts, double *motions) {
  for (long k = 0; k < hosts; k++) relative_pose(pose, poses + 16 * k, motions + 16 * k);
}

typedef struct {
  double worth;
  int64_t row;
} Ranked;

static int by_worth(const void *first, const void *second) {
  const Ranked *a = first, *b = second;
  return a->worth != b->worth ? (a->worth < b->worth ? 1 : -1) : (a->row > b->row) - (a->row < b->row);
}

// The best patch in each cell of the view from `pose`, and of those the `most` best of distinct landmarks.
// poses: [hosts, 4, 4]. appeal: [hosts], what multiplies a keyframe's worths; 0 leaves it out. The columns are those of
// Patches. followed: the landmarks of the last frame. chosen: [count], set for each one chosen.
int wam_choose_patches(const double *lens /* [26] */, const uint8_t *mask /* [h, w] or null */,
                       const double *pose /* [4, 4] */, const double *poses /* [hosts, 4, 4] */,
                       const double *appeal /* [hosts] */, const int64_t *landmark /* [count] */,
                       const int64_t *host /* [count] below hosts */, const double *rays /* [count, 3, 2] */,
                       const double *inverse_depth /* [count] */, const uint8_t *established /* [count] */,
                       const double *worth /* [count] */, const int64_t *followed /* [followed_count] */,
                       uint8_t *chosen /* [count] */, long h, long w, long hosts, long count, long followed_count,
                       long most, double margin, double cells_a_pixel, double if_established, double if_followed) {
  SCRATCH(double, motions, 16 * hosts);
  SCRATCH(double, scores, count);
  SCRATCH(int64_t, rows, 4 * count);
  from_hosts(pose, poses, hosts, motions);
  double pixel[2];
  int64_t *cells = rows + count, *ids = cells + count, *found = ids + count;
  long visible = 0, ranks = 0;
  for (long i = 0; i < count; i++) {
    if (!(appeal[host[i]] > 0)) continue;
    pixel_of(lens, motions + 16 * host[i], rays + 6 * i, inverse_depth[i], pixel);
    if (!sees(mask, h, w, pixel, margin)) continue;
    cells[visible] = (int64_t)(pixel[0] * cells_a_pixel) + ((int64_t)(pixel[1] * cells_a_pixel) << 20);
    scores[visible] = worth[i] * appeal[host[i]] * (established[i] ? if_established : 1);
    ids[visible] = landmark[i], rows[visible++] = i;
  }
  if (wam_rows_of(ids, followed, found, visible, followed_count)) return OUT_OF_MEMORY;
  for (long i = 0; i < visible; i++) scores[i] *= found[i] >= 0 ? if_followed : 1;
  if (wam_best_of_each(cells, scores, chosen, visible)) return OUT_OF_MEMORY;
  SCRATCH(Ranked, ranked, visible);
  for (long i = 0; i < visible; i++)
    if (chosen[i]) ranked[ranks++] = (Ranked){scores[i], rows[i]};
  qsort(ranked, ranks, sizeof(Ranked), by_worth);
  for (long i = 0; i < ranks; i++) ids[i] = landmark[ranked[i].row];
  if (wam_rows_of(ids, ids, found, ranks, ranks)) return OUT_OF_MEMORY;
  memset(chosen, 0, count);
  for (long i = 0; i < ranks && most; i++)
    if (found[i] == i) chosen[ranked[i].row] = 1, most--;
  return DONE;
}

// Where each patch was in the frame at `last_pose`, and where it is expected from `pose`: places [2, count, 2], in
// pixels of the small image, which is smaller by `shrinking`. A followed landmark starts at its own pixel.
// maps: [count, 2, 2], from a patch's keyframe to the frame. Its three rays are `step` pixels apart.
int wam_aim_patches(const double *lens /* [26] */, const double *last_pose /* [4, 4] */, const double *pose /* [4, 4] */,
                    const double *poses /* [hosts, 4, 4] */, const int64_t *landmark /* [count] */,
                    const int64_t *host /* [count] below hosts */, const double *rays /* [count, 3, 2] */,
                    const double *inverse_depth /* [count] */, const int64_t *followed /* [followed_count] */,
                    const double *followed_pixels /* [followed_count, 2] */, float *places /* [2, count, 2] */,
                    float *maps /* [count, 2, 2] */, long hosts, long count, long followed_count, double step,
                    double shrinking) {
  SCRATCH(double, before, 16 * hosts);
  SCRATCH(double, now, 16 * hosts);
  SCRATCH(int64_t, rows, count);
  from_hosts(last_pose, poses, hosts, before), from_hosts(pose, poses, hosts, now);
  if (wam_rows_of(landmark, followed, rows, count, followed_count)) return OUT_OF_MEMORY;
  for (long i = 0; i < count; i++) {
    double last[2], corners[3][2];
    pixel_of(lens, before + 16 * host[i], rays + 6 * i, inverse_depth[i], last);
    for (int c = 0; c < 3; c++) pixel_of(lens, now + 16 * host[i], rays + 6 * i + 2 * c, inverse_depth[i], corners[c]);
    for (int k = 0; k < 2; k++) {
      double start = rows[i] < 0 ? last[k] : followed_pixels[2 * rows[i] + k];
      places[2 * i + k] = (start + 0.5) * shrinking - 0.5;
      places[2 * (count + i) + k] = (start + corners[0][k] - last[k] + 0.5) * shrinking - 0.5;
      for (int c = 0; c < 2; c++) maps[4 * i + 2 * k + c] = (corners[c + 1][k] - corners[0][k]) / step;
    }
  }
  return DONE;
}

// quality: [count, 2], as wam_align gives it. found: [count]. out: [2, count, 2], the pixels and their rays.
void wam_judge_patches(const double *lens /* [26] */, const uint8_t *mask /* [h, w] or null */,
                       const float *pixels /* [count, 2] */, const float *quality /* [count, 2] */,
                       uint8_t *found /* [count] */, double *out /* [2, count, 2] */, long h, long w, long count,
                       double margin, double least_correlation) {
  for (long i = 0; i < count; i++) {
    double *pixel = out + 2 * i, *ray = out + 2 * (count + i);
    pixel[0] = pixels[2 * i], pixel[1] = pixels[2 * i + 1];
    if (!(found[i] = quality[2 * i] > least_correlation && sees(mask, h, w, pixel, margin))) continue;
    unproject((const Lens *)lens, pixel, ray), found[i] = isfinite(ray[0]) != 0;
  }
}

// errors: [count], how far each landmark was `seen` from where `pose` puts it.
int wam_ray_errors(const double *pose /* [4, 4] */, const double *poses /* [hosts, 4, 4] */,
                   const int64_t *host /* [count] below hosts */, const double *rays /* [count, 2] */,
                   const double *inverse_depth /* [count] */, const double *seen /* [count, 2] */,
                   double *errors /* [count] */, long hosts, long count) {
  SCRATCH(double, motions, 16 * hosts);
  from_hosts(pose, poses, hosts, motions);
  double ray[2];
  for (long i = 0; i < count; i++) {
    move_ray(motions + 16 * host[i], rays + 2 * i, inverse_depth[i], ray);
    double x = ray[0] - seen[2 * i], y = ray[1] - seen[2 * i + 1];
    errors[i] = sqrt(x * x + y * y);
  }
  return DONE;
}

// distances: [count], of each landmark along the line of sight from `pose`.
int wam_distances(const double *pose /* [4, 4] */, const double *poses /* [hosts, 4, 4] */,
                  const int64_t *host /* [count] below hosts */, const double *rays /* [count, 2] */,
                  const double *inverse_depth /* [count] */, double *distances /* [count] */, long hosts, long count) {
  SCRATCH(double, motions, 16 * hosts);
  from_hosts(pose, poses, hosts, motions);
  double point[3];
  for (long i = 0; i < count; i++) {
    double nearness = inverse_depth[i] > 1e-6 ? inverse_depth[i] : 1e-6;
    move_point(motions + 16 * host[i], rays + 2 * i, nearness, point), distances[i] = point[2] / nearness;
  }
  return DONE;
}
