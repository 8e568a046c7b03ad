"""The evidence model, whose score is a sum of named, explainable parts."""

SCORE_PARTS = [
    "attributes",
    "co-occurrence",
    "collaborators",
    "sequence",
    "popularity",
    "text",
    "repeats",
]
# The statements that a reason can make. Each is made only where the data supports it.
CLAIM_TEMPLATES = {
    "shared_attribute": "{attribute}, like {origin}",
    "chosen_together": "often chosen with {origin} ({user_count} users)",
    "chosen_by_similar_users": "chosen by {user_count} similar users",
    "similar_taste": "similar taste profile to {origin}",
    "popular": "popular ({user_count} users)",
    "similar_title": "similar title to {origin}",
    "similar_description": "similar description to {origin}",
    "chosen_before": "chosen before",
}
