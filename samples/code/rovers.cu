// Applies each rover's action. One that reaches its goal scores, and gets another.
struct Rover { float x, y, heading, speed, goal_x, goal_y, score; };

__global__ void drive(Rover *rovers, const float2 *actions, unsigned count) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    Rover r = rovers[i];
    float steering = actions[i].x, throttle = actions[i].y;
    r.heading = remainderf(r.heading + 0.25f * steering, 6.2831853f);
    r.speed += 0.3f * (0.25f * throttle - r.speed);
    r.x = fminf(fmaxf(r.x + r.speed * cosf(r.heading), -3), 3);
    r.y = fminf(fmaxf(r.y + r.speed * sinf(r.heading), -3), 3);
    if (hypotf(r.goal_x - r.x, r.goal_y - r.y) < 0.7f) {
        float angle = atan2f(r.goal_y, r.goal_x) + 2.4f;
        r.goal_x = 2 * cosf(angle), r.goal_y = 2 * sinf(angle), r.score += 1;
    }
    rovers[i] = r;
}
