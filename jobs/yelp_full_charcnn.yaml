# The small char-CNN of Zhang, Zhao and LeCun (2015) on Yelp Full.
# `yelp_full` is a folder with the authors' files if there is one, and else the copy on the hub.
command: train
data: [yelp_full]
model: charcnn
name: yelp_full_charcnn
set: {size: small, recipe: paper, epochs: 10, epoch_steps: 5000}
