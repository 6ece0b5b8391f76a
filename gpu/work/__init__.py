"""Steps as immutable data, the planner that orders them, and the plan in words. Private; touches no driver."""
