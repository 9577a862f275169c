"""Fine-tuning: a child model starts from the weights of a trained parent. Ordinary training never imports this."""
