# The tasters' score of red Vinho Verde wines (Cortez et al., 2009). Each seed gives a different 90/10 split.
task: table
data:
  train:
    url: https://raw.githubusercontent.com/BenWatson2000/AI_Wine_Critic/371c1bd/datasets/winequality-red.csv
    sha256: 4a402cf041b025d4566d954c3b9ba8635a3a8a01e039005d97d6a710278cf05e
    name: wine/winequality-red.csv
  test: 0.1
  target: quality
