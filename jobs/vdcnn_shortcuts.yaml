# The shortcut experiment of Conneau et al. (2017): whether shortcuts let 49 layers train, on Yelp Full.
command: tune
data: [yelp_full]
model: vdcnn
name: vdcnn_shortcuts
space: {depth: [9, 17, 29, 49], shortcuts: [false, true]}
set: {pooling: conv, recipe: paper, grace: 1}
