#include "rayknit/stereo/streaming/reuse_order.h"

#include <algorithm>
#include <optional>

namespace rayknit::mvs {
namespace {

/// Simulates a least-recently-used cache, and greedily appends the view that is cheapest with its contents.
class ReusePlanner {
 public:
  ReusePlanner(const std::vector<StereoView>& views, const std::vector<int>& view_indices)
      : views_(views), states_(views.size()) {
    for (const int view_index : view_indices) {
      states_[view_index].is_pending = true;
      for_each_needed_view(view_index, [&](int needed) { states_[needed].users.push_back(view_index); });
    }
    for (ViewState& state : states_) state.pending_user_count = static_cast<int>(state.users.size());
  }

  [[nodiscard]] bool is_pending(int view_index) const { return states_[view_index].is_pending; }

  /// Returns the best of the pending views that need a cached one.
  [[nodiscard]] std::optional<int> select_view() const {
    // A view that is the source of very many would otherwise make the time quadratic.
    constexpr std::size_t max_user_count = 32;
    std::optional<std::pair<double, int>> best;
    for (const int cached : cached_views_) {
      const std::vector<int>& users = states_[cached].users;
      for (const int user : std::span(users).first(min(users.size(), max_user_count))) {
        if (!is_pending(user)) continue;
        const std::pair candidate(compute_cost(user), user);
        best = std::min(best.value_or(candidate), candidate);
      }
    }
    return best.transform([](std::pair<double, int> candidate) { return candidate.second; });
  }

  void process_view(int view_index) {
    // The order for this capacity is nearly as good for larger caches as one that is made for them.
    constexpr std::size_t capacity = 24;
    states_[view_index].is_pending = false;
    for_each_needed_view(view_index, [&](int needed) {
      ViewState& state = states_[needed];
      std::erase(cached_views_, needed);
      state.is_cached = --state.pending_user_count > 0;
      if (state.is_cached) cached_views_.push_back(needed);
    });
    for (; cached_views_.size() > capacity; cached_views_.erase(cached_views_.begin()))
      states_[cached_views_.front()].is_cached = false;
  }

 private:
  struct ViewState {
    /// The views that need this one.
    std::vector<int> users;
    int pending_user_count = 0;
    bool is_pending = false, is_cached = false;
  };

  void for_each_needed_view(int view_index, auto visit) const {
    visit(view_index);
    for (const int source : views_[view_index].sources) visit(source);
  }

  /// Each miss costs one. Using up a cached view's remaining uses gains as much, so that no stragglers are left.
  [[nodiscard]] double compute_cost(int view_index) const {
    double cost = 0;
    for_each_needed_view(view_index, [&](int needed) {
      cost += states_[needed].is_cached ? -1. / states_[needed].pending_user_count : 1;
    });
    return cost;
  }

  const std::vector<StereoView>& views_;
  std::vector<ViewState> states_;
  /// The least recently used comes first.
  std::vector<int> cached_views_;
};

}  // namespace

std::vector<int> compute_reuse_order(const std::vector<StereoView>& views, const std::vector<int>& view_indices) {
  ReusePlanner planner(views, view_indices);
  std::vector<int> order;
  for (auto first_pending = view_indices.begin(); order.size() < view_indices.size();) {
    while (!planner.is_pending(*first_pending)) ++first_pending;
    planner.process_view(order.emplace_back(planner.select_view().value_or(*first_pending)));
  }
  return order;
}

}  // namespace rayknit::mvs
